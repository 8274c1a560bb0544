<annotation>
<object><name>red</name><bndbox><xmin>8</xmin><ymin>1</ymin><xmax>24</xmax><ymax>12</ymax></bndbox></object>
<object><name>blue</name><bndbox><xmin>32</xmin><ymin>1</ymin><xmax>49</xmax><ymax>13</ymax></bndbox></object>
</annotation>