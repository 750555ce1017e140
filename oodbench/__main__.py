from oodbench.cli.main import main

main()
