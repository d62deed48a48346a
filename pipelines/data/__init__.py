"""Reading what users bring and what the Hub offers: questions, text and audio."""
