name: costs
about: Show what was spent, and project what a schedule would cost.
