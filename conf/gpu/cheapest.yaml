name: cheapest
