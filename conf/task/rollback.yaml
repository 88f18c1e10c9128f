name: rollback
about: Undo the last promotion.
