"""The environments. `import creaturegym` registers them with Gymnasium."""
