<annotation>
<object><name>green</name><bndbox><xmin>5</xmin><ymin>6</ymin><xmax>20</xmax><ymax>25</ymax></bndbox></object>
<object><name>red</name><bndbox><xmin>28</xmin><ymin>2</ymin><xmax>40</xmax><ymax>20</ymax></bndbox></object>
</annotation>