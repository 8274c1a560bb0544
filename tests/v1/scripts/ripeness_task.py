from ripeness import Ripeness

from pipeline.tasks import Classification


class RipenessTask(Classification):
    def decoder(self):
        return Ripeness(list(self.classes), 2.5)

    def eval_step(self, data, output):
        for right in (output.argmax(1) == data[1]).tolist():
            self.add_eval({"right": right})

    def eval(self):
        rows = list(self.eval_table())
        self.add_metric("top1", sum(row["right"] for row in rows) / len(rows))
