"""TravelPlanner: itineraries under constraints."""
