"""The rules of authority: who may start, resume and direct work. They are versioned as a whole, in `versions`."""
