name: audit
about: Show every launch, refusal and promotion, with who and when.
