"""The loops of sparse tensors."""
