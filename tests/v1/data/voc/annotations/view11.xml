<annotation>
<object><name>red</name><bndbox><xmin>2</xmin><ymin>12</ymin><xmax>19</xmax><ymax>29</ymax></bndbox></object>
<object><name>blue</name><bndbox><xmin>30</xmin><ymin>8</ymin><xmax>40</xmax><ymax>19</ymax></bndbox></object>
</annotation>