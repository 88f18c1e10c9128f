"""Rentals, reservations, the budget and the audit trail."""
