from rotelab.cli.main import main

main()
