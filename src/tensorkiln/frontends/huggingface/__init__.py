"""Reads a text decoder from a Hugging Face folder, with neither torch nor transformers.

config, checkpoint    config.json and the safetensors; both refuse what was left unread
families              each architecture, as a few lines over `blocks`
blocks, rope          norms, attention, the gated MLP and rotary frequencies, in nn ops
tokenizer             tokenizer.json, the chat template and the stop tokens
hub                   a model's name -> its folder
"""
