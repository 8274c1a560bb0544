<annotation>
<object><name>red</name><bndbox><xmin>3</xmin><ymin>0</ymin><xmax>19</xmax><ymax>18</ymax></bndbox></object>
<object><name>blue</name><bndbox><xmin>28</xmin><ymin>2</ymin><xmax>47</xmax><ymax>14</ymax></bndbox></object>
</annotation>