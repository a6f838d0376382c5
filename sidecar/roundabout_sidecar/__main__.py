from roundabout_sidecar.cli.main import main

main()
