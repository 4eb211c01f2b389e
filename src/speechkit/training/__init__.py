"""The training loop that recognisers and voices share."""
