"""The rules that say what each Paddle op computes, one family to a folder. The registry imports every file here."""
