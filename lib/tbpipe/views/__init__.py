"""Views: fixed-size arrays that networks read, computed from a scan and its lung mask."""
