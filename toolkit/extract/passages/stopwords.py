"""Words that say nothing of a query's topic, folded.

Rarity in the page weighs the others. It cannot do so for question words, which are rare in prose,
so those are listed for more languages than English.
"""

_ENGLISH = """
    a about an and any are as at be been being by can could did do does for from had has have he her his
    how i if in into is it its many me much my of on or our s she should so some than that the their them
    there these they this those to was we were what when where which who whom whose why will with would
    you your
"""
_QUESTION_WORDS = """
    wann warum welche welchem welchen welcher welches wem wen wer wie wieso wieviel viele wo woher
    como cual cuales cuando cuanta cuantas cuanto cuantos donde que quien quienes
    combien pourquoi quand quel quelle quelles quels qui quoi
    onde quais qual quando quantas quanto quantos quem perche quale quali quanti
    hoe hoeveel waar waarom wanneer wat welke
    где зачем как какая какие каким каких каков какова какого какое какои каком какую когда кто почему
    сколько чем что
"""

STOPWORDS = frozenset((_ENGLISH + _QUESTION_WORDS).split())
