from wsi_pipeline.cli.main import main

main()
