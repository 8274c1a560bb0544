<annotation>
<object><name>green</name><bndbox><xmin>3</xmin><ymin>5</ymin><xmax>22</xmax><ymax>25</ymax></bndbox></object>
<object><name>red</name><bndbox><xmin>31</xmin><ymin>0</ymin><xmax>49</xmax><ymax>12</ymax></bndbox></object>
</annotation>