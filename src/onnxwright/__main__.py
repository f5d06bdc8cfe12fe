from onnxwright.cli import main

main()
