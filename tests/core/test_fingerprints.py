from agentseek.core.fingerprints import fingerprint


def test_a_value_that_holds_itself_has_a_fingerprint():
    one, same, other = ({"number": number} for number in (1, 1, 2))
    for value in (one, same, other):
        value["itself"] = [value]

    assert fingerprint(one) == fingerprint(same) != fingerprint(other)


def test_integers_of_any_size_differ_from_each_other_and_from_booleans():
    values = [0, 1, False, True, 10**5000, 10**5000 + 1]

    assert len({fingerprint(value) for value in values}) == len(values)
