"""Charts as SVG text, for the API to send and for the dashboard to embed."""
