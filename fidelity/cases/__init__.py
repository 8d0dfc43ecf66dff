"""Cases: how they are declared, drawn, shrunk and stored."""
