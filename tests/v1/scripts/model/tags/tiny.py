from ..classification.tiny import Classifier


class Tagger(Classifier):
    pass
