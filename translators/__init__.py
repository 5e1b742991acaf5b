"""The rules that say what each Paddle op computes, one family to a folder. A file is imported when it is needed."""
