<annotation>
<object><name>green</name><bndbox><xmin>4</xmin><ymin>5</ymin><xmax>21</xmax><ymax>25</ymax></bndbox></object>
<object><name>red</name><bndbox><xmin>31</xmin><ymin>2</ymin><xmax>48</xmax><ymax>15</ymax></bndbox></object>
</annotation>