"""Files as people have them: compressed, in another encoding, or saved by a spreadsheet."""
