name: doctor
about: Check what renting needs, and say how to fix it.
