from ampere.cli import main

main()
