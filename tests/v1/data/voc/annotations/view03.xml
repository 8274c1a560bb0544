<annotation>
<object><name>blue</name><bndbox><xmin>4</xmin><ymin>0</ymin><xmax>18</xmax><ymax>18</ymax></bndbox></object>
<object><name>green</name><bndbox><xmin>28</xmin><ymin>6</ymin><xmax>48</xmax><ymax>16</ymax></bndbox></object>
</annotation>