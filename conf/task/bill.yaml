name: bill
about: Correct the ledger with what a launch really cost.
