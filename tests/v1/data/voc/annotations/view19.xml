<annotation>
<object><name>green</name><bndbox><xmin>0</xmin><ymin>7</ymin><xmax>17</xmax><ymax>29</ymax></bndbox></object>
<object><name>red</name><bndbox><xmin>25</xmin><ymin>0</ymin><xmax>38</xmax><ymax>15</ymax></bndbox></object>
</annotation>