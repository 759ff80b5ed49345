"""`ace-ray run FOLDER` beside models that are fine-tuned by hand."""
