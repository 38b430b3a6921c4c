from creaturegym.cli import main

main()
