from rllib_rec.cli.main import main

main()
