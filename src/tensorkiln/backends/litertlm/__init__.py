"""`--to litertlm`: a text decoder with its cache, its tokenizer and its chat template."""
