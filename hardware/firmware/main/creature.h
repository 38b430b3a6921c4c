/* To compile an agent in, replace this file with the output of `creaturegym board header`. */
