from harness_jax.cli.main import main

main()
