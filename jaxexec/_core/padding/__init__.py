"""What a padding rule works with: symbolic sizes and padded values."""
