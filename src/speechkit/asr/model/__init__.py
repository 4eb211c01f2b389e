"""The one network that training, decoding, streaming and export share."""
