"""being.0: a solar-powered robot that must find light."""
