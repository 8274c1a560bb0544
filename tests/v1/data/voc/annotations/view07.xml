<annotation>
<object><name>green</name><bndbox><xmin>8</xmin><ymin>13</ymin><xmax>19</xmax><ymax>24</ymax></bndbox></object>
<object><name>red</name><bndbox><xmin>36</xmin><ymin>10</ymin><xmax>49</xmax><ymax>28</ymax></bndbox></object>
</annotation>