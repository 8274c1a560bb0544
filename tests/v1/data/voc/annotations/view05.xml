<annotation>
<object><name>red</name><bndbox><xmin>1</xmin><ymin>8</ymin><xmax>22</xmax><ymax>18</ymax></bndbox></object>
<object><name>blue</name><bndbox><xmin>34</xmin><ymin>5</ymin><xmax>48</xmax><ymax>21</ymax></bndbox></object>
</annotation>