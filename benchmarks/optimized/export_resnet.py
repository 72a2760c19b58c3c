# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["tensorflow==2.19.0", "tf-keras==2.19.0", "transformers==4.49.0"]
# ///
"""Export ResNet-50 from the model hub: ``uv run export_resnet.py FOLDER``.

Its default signature takes JPEG files. `pixels` is the net alone, from which the ONNX file is made.
"""

import sys

import tensorflow as tf
import transformers

NAME = "microsoft/resnet-50"
RESIZED, CROPPED = 256, 224
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def middle_of(jpeg):
    image = tf.io.decode_jpeg(jpeg, channels=3, dct_method="INTEGER_ACCURATE")
    size = tf.shape(image)[:2]
    size = size * RESIZED // tf.reduce_min(size)
    image = tf.image.resize(image, size, "bicubic", antialias=True)
    top, left = tf.unstack((size - CROPPED) // 2)
    middle = tf.clip_by_value(image[top : top + CROPPED, left : left + CROPPED], 0, 255)
    return tf.ensure_shape(middle, [CROPPED, CROPPED, 3])


def main(folder):
    net = transformers.TFAutoModelForImageClassification.from_pretrained(NAME)

    @tf.function(input_signature=[tf.TensorSpec([None, CROPPED, CROPPED, 3])])
    def from_pixels(pixels):
        scaled = (pixels / 255 - MEAN) / DEVIATION
        return {"logits": net(tf.transpose(scaled, [0, 3, 1, 2])).logits}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def from_jpeg(jpeg):
        return from_pixels(tf.map_fn(middle_of, jpeg, fn_output_signature=tf.float32))

    root = tf.Module()
    root.weights = [*net.weights]
    tf.saved_model.save(root, folder, {"serving_default": from_jpeg, "pixels": from_pixels})


if __name__ == "__main__":
    main(*sys.argv[1:])
