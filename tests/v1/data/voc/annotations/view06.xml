<annotation>
<object><name>blue</name><bndbox><xmin>0</xmin><ymin>5</ymin><xmax>20</xmax><ymax>17</ymax></bndbox></object>
<object><name>green</name><bndbox><xmin>26</xmin><ymin>2</ymin><xmax>37</xmax><ymax>22</ymax></bndbox></object>
</annotation>