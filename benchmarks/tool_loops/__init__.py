"""Long tool loops of open-weight models, counted here and by their makers' own renderers."""
