"""Each model beside the library that people use for it today."""
