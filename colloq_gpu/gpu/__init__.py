"""Private. Reads cards, real or simulated, and watches what each claim holds of them."""
