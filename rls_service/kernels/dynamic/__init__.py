"""Dynamic models: building φ from past signals, and from signals that θ itself derives."""
