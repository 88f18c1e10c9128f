"""Any program as the model: its arguments, its process, its folder and its scores."""
