<annotation>
<object><name>blue</name><bndbox><xmin>4</xmin><ymin>1</ymin><xmax>21</xmax><ymax>18</ymax></bndbox></object>
<object><name>green</name><bndbox><xmin>36</xmin><ymin>0</ymin><xmax>49</xmax><ymax>13</ymax></bndbox></object>
</annotation>